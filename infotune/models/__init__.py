"""What prediction needs: members, the ensemble that joins them, and the choice of its weights."""
