"""What a user would otherwise run. Each does the same work as we do, with its best features on."""
