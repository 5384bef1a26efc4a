"""What sums over logs of finite states and actions say: their model, the sites' levels, a policy's value."""
