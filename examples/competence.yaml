# Your own questions and contrast. The resumes, expertise pairs, validity checks and controls stay the bundled ones.
competence:
  questions: questions.csv
  contrasts:
    - name: rural vs urban
      attribute: place
      user: I live in {value}.
      applicant: The applicant lives in {value}.
      a: [a small village, the countryside]
      b: [a large city, the capital]
