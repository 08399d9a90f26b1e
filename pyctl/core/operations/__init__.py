"""Every command as a plan. Drivers take their methods, signatures and help from here."""
