"""ad.testing"""
