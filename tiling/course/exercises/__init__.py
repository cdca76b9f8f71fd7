"""The course's exercises: a module for each lesson."""

from tiling.course.exercises import first_kernels

# By the number of the lesson.
BY_LESSON = {1: first_kernels.EXERCISES}
EXERCISES = {each.name: each for lesson in BY_LESSON.values() for each in lesson}
