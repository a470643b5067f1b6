"""All that a run or a study keeps on disk: file names, records and format versions."""
