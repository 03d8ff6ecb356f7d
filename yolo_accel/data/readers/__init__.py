"""One reader for each format. Readers find and parse; judging what they found is left to the shared checks."""
