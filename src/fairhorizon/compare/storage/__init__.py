"""Files: output folders, the journal, and episodes and tables on disk."""
