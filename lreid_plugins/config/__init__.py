"""What can be set: settings, methods' options, recipes and TOML files."""
