"""One relation head per file. Every file here is imported, so a new head needs no other change."""
