"""Files: output folders, the journal, the manifest, and episodes and tables on disk."""
