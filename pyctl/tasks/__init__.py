"""Python functions as jobs: defining them, putting them and reading their results."""
