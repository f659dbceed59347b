"""From Clusterman's files to frozen values."""
