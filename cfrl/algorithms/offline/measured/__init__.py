"""Learning a function of measurements from logs, by cautious fitted Q iteration."""
