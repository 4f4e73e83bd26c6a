"""Result folders and their HTML pages."""
