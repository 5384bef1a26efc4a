"""Files that are whole or untouched, versioned archives, and the progress bar."""
