"""The kensa command. Modules here import late, so that --help stays quick."""
