"""Planning one run and carrying it out: run, resume and extend."""
