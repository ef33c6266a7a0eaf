"""The sections of the site's sidebar, each with its pages, relative to docs/."""

SIDEBAR = {
    "Tutorials": ["tutorial-table", "tutorial-mnist"],
    "Estimators": ["estimators", "inspection", "uncertainty", "further-training", "pricing", "study"],
    "Tables": ["command-line", "tables", "table-files"],
    "Networks": ["training", "porting", "dropout"],
    "Saving and running": ["files", "reproducibility", "parallel", "limits"],
    "Measurements": ["accuracy", "performance"],
    "Reference": ["reference", "architecture", "../CHANGELOG"],
}
