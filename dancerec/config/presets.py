"""Each preset, as its changes to the default settings."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {"streams": ["rhythm", "whisper", "kinematics", "movement", "xclip"]},
    "small": {
        "streams": ["vision", "audio", "rhythm"],
        "chunks": {"count": 1},
        "frames": {"size": 96},
        "flow": {"size": 96},
        "pose": {"size": 240, "detector_size": 224, "people": 2},
        "vision": {
            "size": 75,
            "motion_size": 75,
            "epochs": 2,
            "min_steps": 30,
            "batch_size": 8,
            "with_frozen": False,
        },
        "audio": {"seconds": 3.0, "crop_seconds": 1.5, "epochs": 10, "min_steps": 50},
    },
    "paper": {
        "streams": ["vision", "audio"],
        "large_batches": False,
        "trajectories": {"rate": None, "max_seconds": 300, "max_tracks": None},
        "chunks": {"count": 64, "rate": None},
        "frames": {"size": 299, "quality": 90},
        "flow": {"method": "raft", "size": 299},
        "pose": {"method": "keypoint_rcnn", "detector_size": 640, "people": 8},
        "vision": {
            "size": 299,
            "motion_size": 299,
            "epochs": 100,
            "batch_size": 32,
            "optimizer": "sgd",
            "learning_rate": 0.01,
            "pretrained_rate_factor": 1.0,
            "weight_decay": 5e-4,
            "label_smoothing": 0.0,
            "balance": 0.0,
            "tower_dropout": 0.0,
            "freeze_batch_norm": False,
            "with_frozen": False,
        },
        "mel": {"max_seconds": 8.0},
        "audio": {
            "epochs": 100,
            "batch_size": 32,
            "bands": 128,
            "crop_seconds": 8.0,
            "label_smoothing": 0.0,
            "balance": 0.0,
        },
        "fusion": {"method": "svm", "members": 1},
        "search": {"race": False},
    },
}
