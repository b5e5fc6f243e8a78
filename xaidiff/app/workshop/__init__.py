"""The workshop: the web page's "Your model" tab, for the person who started the server.

The tab is a form in front of four commands of the command line, which it calls *steps*. Each takes
the user's own image classifier and a folder of images:

    check   Looks for mistakes in the classifier's settings, such as a wrong normalisation of its
            input.
    audit   Finds what the classifier relies on, such as a watermark.
    repair  Fine-tunes a copy of the classifier to ignore some of those things.
    fit     Trains a network that edits images until the classifier changes its answer.

Modules:
    routes       The tab's HTTP routes, and the secret token that guards them.
    form         Turns the form's fields into command-line arguments.
    work_folder  Runs a step in a process of its own, and keeps the list of runs on disk.
    trial        Edits single images with the network that `fit` trained, to show what changes the
                 classifier's answer.

The browser's side is `xaidiff/web/page/workshop.js`.
"""
