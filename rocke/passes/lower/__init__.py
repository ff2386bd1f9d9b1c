"""From tile IR with layouts to lane IR."""
