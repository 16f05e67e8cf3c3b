"""Writers of tables and review sheets."""
