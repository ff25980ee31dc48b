"""Step 3: new ids become content, reasoning and tool calls."""
