"""What a model is told to do in each of gym-aloha's tasks."""

INSTRUCTIONS = {
    "transfer-cube": "Pick up the red cube with the right arm, and pass it to the left arm.",
    "insertion": (
        "Pick up the red peg with the right arm and the blue socket with the left, and push the "
        "peg into the socket."
    ),
}
