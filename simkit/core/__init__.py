"""What every simulation stands on: settings, safe writing of files, and the tick loop."""
