"""The paper's two synthetic studies."""
