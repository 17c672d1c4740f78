"""Messages to procedures: which subscriber each belongs to, and which attempt."""
