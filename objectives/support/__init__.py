"""What every package needs: errors, files, settings and graph capture."""
