"""The three models, their settings, and Grad-CAM++."""
