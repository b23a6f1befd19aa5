"""What is known about runs: their records, their results, the images that they have seen, and their files."""
