"""What every layer needs: errors, settings, safe text and safe files."""
