"""What the command line and the API call: plan, execute, save and judge. Nothing here prints or handles a signal."""
