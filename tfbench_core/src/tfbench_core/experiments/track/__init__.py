"""Has it become slower over the months, and since which commit?"""
