from pyctl.spec.reference import PAGE, refresh


def test_the_command_reference_is_current():
    page = PAGE.read_text("utf-8")
    assert "| `PUT tube body" in page
    assert page == refresh(page), "run `make docs`"
