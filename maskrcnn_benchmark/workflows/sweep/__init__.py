"""`sgg sweep`: planning its runs, checking which are up to date, and launching the others."""
