"""What a study found: tables, statistics, verdicts and files."""
