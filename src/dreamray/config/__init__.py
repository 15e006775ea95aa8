"""The root config, its loading, its defaults and the presets."""
