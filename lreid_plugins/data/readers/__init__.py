"""From files on disk to labelled records."""
