"""The three models and the user's own, their settings, and Grad-CAM++."""
