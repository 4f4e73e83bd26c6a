"""Problems, specs and policies, validated where they are made."""
