"""`kiln init`: a first stack file, from a project's own files and its Dockerfile."""
