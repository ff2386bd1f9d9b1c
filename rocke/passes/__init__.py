"""From valid tile IR to lane IR. Private."""
