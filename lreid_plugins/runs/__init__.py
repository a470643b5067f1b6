"""Planning one run and carrying it out: run, resume, extend, eval and purge."""
