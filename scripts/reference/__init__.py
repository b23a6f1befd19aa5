"""The pages that write_reference.py writes. A page is a list of blocks of Markdown, of which the first is its title."""
