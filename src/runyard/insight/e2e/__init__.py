"""What Playwright's outcomes say of tests, browsers and hosts."""
