"""ad.checkpoint"""
