"""An algorithm on tables that the user writes."""
