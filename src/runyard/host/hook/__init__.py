"""The job hook, and what installs it: admission for standing runners, and Playwright's reports for all.

The scripts and the modules in `programs.MODULES` run inside jobs, from copies. The modules keep to the limits
of `ledger`: Python 3.9, the standard library, and on the way to a free slot no import that costs time.
"""
