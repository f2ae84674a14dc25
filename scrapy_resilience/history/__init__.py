"""What a spider usually gets, and whether a run got it."""
