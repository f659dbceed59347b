"""`simulate` and `tune`: from what was asked to scenarios, and from scenarios to results and files."""
