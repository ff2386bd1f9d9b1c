"""From tile IR to lane IR: runs the passes, lowers and schedules."""
