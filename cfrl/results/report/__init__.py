"""One HTML page about a result, for people who know their own field and not ours."""
