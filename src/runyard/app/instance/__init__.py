"""What runs on an EC2 instance: its agent, and the watchdog that powers it off."""
