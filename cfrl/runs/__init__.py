"""`cfrl.run`: check, plan, drive and save a run. Also the public `Server` and `Agent`."""
